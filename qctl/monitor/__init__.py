"""Finds queues, and tells what has become of their messages. Changes nothing."""
