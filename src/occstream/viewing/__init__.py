"""Pictures and videos, drawn without a display."""
