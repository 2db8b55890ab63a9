"""The shell script that keeps a group of processes from outliving the process that started them.

The shell leads the group, and waits on a pipe from that process. However it ends, kill -9 included,
the pipe closes, and the shell kills its group.
"""

GUARD = 'trap "" HUP INT TERM; read _; kill -9 0'
