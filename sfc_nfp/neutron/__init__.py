"""The networking-sfc back end. Importing this package alone imports no OpenStack library."""
