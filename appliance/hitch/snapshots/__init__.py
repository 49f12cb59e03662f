"""Gets a project's permitted files into a sandbox, and the changes out again.

    the owner's folder -> snapshot.py ---+
                          build_output.py +-> layers.py -> working_copy.py -> file_changes.py
       the filtered .git, dependencies ---+

A sandbox never sees the owner's folder. It gets a working copy: a plain folder that holds only what
was put there. `project_files.py` keeps one project's layers current, and `copy_pool.py` decides
which working copy a command gets.
"""
