"""Turns a stored run into a folder that anyone can replay."""
