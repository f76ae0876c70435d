"""The SQLite lab book. All of labbook's SQL is in this package, behind this contract.

What callers may use
    `database.Database`  finds the file, and opens a transaction with `read()` or `write()`
    `records`            runs and results as plain values; only such values come out of here
    `identity`           what makes one run a repeat of another
    `queries`, `stages`  reads over many runs, and about one; like every other read here, they
                         work in either kind of transaction
    `curves`, `costs`    reads for plots and the report
    `weights`, `live`    which runs are one model, and how running ones stand
    `imports`            reads and writes for `import` and `export`
    `restoring`          keeping a run whole when git replaces the file
    `script_books`       the lab books that scripts write in their own Slurm jobs
    `recording`          writes, which need `write()`
    `labels`             users' names, tags and notes
    `amendments`         completing older runs' settings when a backend has changed
    `membership`         how runs came to be in sweeps
    `merge`, `removal`   copying runs between lab books, and deleting runs
    `garbage`            deleting the files that runs have released
    `files`, `tensors`   the folder beside the database: checkpoints and locks
    `user_sql`           the user's own read-only SQL

    `tables` defines the format and `schema` migrates to it. Both are private, and so is the
    connection that a transaction yields: pass it to these functions, and call nothing on it.

Transactions
    A function that takes the connection, `db`, works inside the caller's transaction. One that
    takes only a `Database` opens its own. Never open one inside another on the same lab book,
    and never train or print inside one: all other processes wait meanwhile.

    `read()` is one consistent view, and leaves a file of an older format as it is. `write()` is
    exclusive, creates or migrates the file if need be, and commits when its block ends well;
    after any exception, no row has changed. Both wait for as long as another process has the
    lock, except `write(wait=False)`.

What is raised
    `BookError`      the file is absent, foreign, too new, damaged, read-only or on a full disk,
                     or, as `BookLocked`, it is locked and the caller would not wait
    `UsageError`     the user's path, name or SQL is wrong; `UnknownName` and `IsASweep` are kinds
    `LabbookError`   a removal or merge is refused, or a checkpoint is damaged
    `OSError`        from the folder beside the database

    A read leaves out an id that it does not find. Any `sqlite3` error is a fault of labbook's.
"""
