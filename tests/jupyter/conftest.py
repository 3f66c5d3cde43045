from support.kernel import kernel, shared_kernel  # noqa: F401
