"""Conversion of a user's tables and of research layouts into RecBole's atomic files.

`user_files` and `layouts` import a dataset. `new_rows` reads later rows with the settings of that import.
"""
