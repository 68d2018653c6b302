"""Looks at queues and servers, and says what is wrong. Changes nothing."""
