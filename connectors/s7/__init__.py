"""Siemens S7 CPUs, by the PUT/GET protocol on port 102."""
