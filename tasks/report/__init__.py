"""`shardmill report`: one page about a finished job."""
