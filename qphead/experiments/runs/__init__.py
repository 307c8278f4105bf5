"""Run folders, and the trained model that is loaded from one."""
