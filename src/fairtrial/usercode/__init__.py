"""Users' own code: importing their functions, and finding the files that it depends on."""
