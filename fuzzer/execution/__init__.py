"""Turn a program into text, and run that text in a process that can be killed."""
