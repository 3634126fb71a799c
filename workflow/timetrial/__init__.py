"""How much faster is this machine for real training, and how sure are we?"""
