"""The bus: frames of JSON, one to a line, and the router that passes them between the worker and the hosts."""
