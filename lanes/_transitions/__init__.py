"""Every change to a lane's state, as plain functions that neither await nor run the host's code.

A transition takes a `Step`: the lane as it is stored at this moment, and the changes to commit with it. The
store calls it inside a transaction, so reading, deciding and writing are one atomic act for all processes
that share the database. That is why input, a decision or an abort from another process needs no inbox and
no lock: it is just another transition, and the lane's driver finds out from the commit.

The store may roll a batch back and run it again, so a transition must do nothing but read and write through
its step. If it raises, none of its changes is kept.

From the bottom up:

    quotas      reserving and settling what requests spend
    step        the state and its changes
    queues      inputs: their way into the queue, out of it and into a run
    signals     the signals that no call has taken yet
    partials    the saved text of an unfinished reply
    outcomes    how a call can end
    undo_marks  what is remembered of each call that an undo has covered
    results     where the result of a call goes
    calls       tool calls: start, park, wake, finish
    summaries_ahead  a summary that is written beside the run
    handoffs    giving the lane to another agent
    undo_plan   finding the calls that an undo has to take back
    undoing     beginning and ending an undo
    voice_calls the tool calls of a voice call, and what its end leaves behind
    endings     how operations end and abort, and `settle`, which follows every transition
    turns       a run's progress, as its driver reports it
    operations  compaction, navigation, exclusive blocks, and a driver's coming and going
    admission   what the quotas demand ahead of a run's next request
    schedules   input that arrives by itself
    memory      changes to a memory's pages
    accounts    which accounts a provider has limited
    own_calls   the calls that a tool or the host makes
    voice       a voice call's progress, as its holder reports it
    commands    what callers ask of a lane
"""
