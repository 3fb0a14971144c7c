"""Files and blocks kept on local disk, under a limit."""
