"""The kinds of job: each runner starts its jobs, and says how they ended."""
