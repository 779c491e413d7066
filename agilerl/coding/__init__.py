"""Coding agents: tasks, the sandboxes that they run in, and the proxy that records the model."""

from agilerl.coding._checking import TaskReport, check_tasks
from agilerl.coding._sandbox import Graded, Job, Limits, Ran, Sandbox, Workspace
from agilerl.coding._tasks import Task, read_tasks

__all__ = [
    "Graded",
    "Job",
    "Limits",
    "Ran",
    "Sandbox",
    "Task",
    "TaskReport",
    "Workspace",
    "check_tasks",
    "read_tasks",
]
