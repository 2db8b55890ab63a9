"""What a job's author imports."""
