"""Python imports a module of this name as it starts. Ours starts the hook, and then the user's."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

hook = import_module("timetrial_hook")
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
hook.start()

users_own = PathFinder.find_spec("sitecustomize")
if users_own and users_own.loader:
    sys.modules["sitecustomize"] = module = module_from_spec(users_own)
    users_own.loader.exec_module(module)
