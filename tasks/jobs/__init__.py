"""The built-in jobs. They are written on `shardmill.tasks.api`, as a plugin's would be."""
