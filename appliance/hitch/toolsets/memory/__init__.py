"""Keeps notes and lessons between chats, in hitch's state folder."""
