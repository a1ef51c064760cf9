"""All that differs between POSIX and Windows, under one set of names. posix.py documents them."""

import sys

if sys.platform == "win32":
    from mcpbridge.core.runtime import windows as _system
else:
    from mcpbridge.core.runtime import posix as _system

APPEND_FLAGS = _system.APPEND_FLAGS
DESKTOP_PATH = _system.DESKTOP_PATH
DESKTOP_VARIABLES = _system.DESKTOP_VARIABLES
RENAMES_OPEN_FILES = _system.RENAMES_OPEN_FILES
REUSE_ADDRESS = _system.REUSE_ADDRESS
ProcessGroup = _system.ProcessGroup
after_fork = _system.after_fork
descriptor_limit = _system.descriptor_limit
ending_signals = _system.ending_signals
find_program = _system.find_program
has_hung_up = _system.has_hung_up
is_own_launcher = _system.is_own_launcher
make_pollable = _system.make_pollable
merge_environments = _system.merge_environments
move_over = _system.move_over
new_event_loop = _system.new_event_loop
raise_descriptor_limit = _system.raise_descriptor_limit
redirect = _system.redirect
room_in = _system.room_in
search_path = _system.search_path
split_command = _system.split_command
try_lock = _system.try_lock
wait_for = _system.wait_for
