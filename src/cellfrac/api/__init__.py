"""The public functions: each job put together once, free of Prefect and the terminal."""
