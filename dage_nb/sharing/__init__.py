"""Turns a stored run into a folder that anyone can replay, and answers for that replay."""
