"""The fused CPU back end. Importing its modules compiles them, or loads them from numba's cache."""
