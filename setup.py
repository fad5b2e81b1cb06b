"""Builds the kernel where there is a C compiler. All else is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "terrazarr_serverless.pixels._kernel",
            ["terrazarr_serverless/pixels/_kernel.c"],
            extra_compile_args=["-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
