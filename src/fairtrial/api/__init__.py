"""One module for each thing a user does. The layers below are wired together here."""
