# This file marks its folder as the project's root.
