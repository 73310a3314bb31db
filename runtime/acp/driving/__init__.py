"""An outside agent on a lane, with no engine of its own.

The outside agent takes one prompt and works for a whole turn, with many calls. The engine expects a model
that gives one reply at a time, and tools that it runs itself. So the turn is cut into pieces:

    outside agent ---updates---> Turn ---text, up to the next call---> Relay, the lane's model
          ^                       |
          |                       '------the call's end--------------> a stand-in, the lane's tool
          '----allowed or refused: the stand-in of a call that asks needs approval, like any tool

Queues, approvals, hooks, aborts and storage therefore work as for any agent. But a prompt is an unsafe
effect, so the `Record`, a document of the lane, says that it went out before it does. A request that finds
this mark, and no live turn, fails and sends nothing.

A `Child` is the process, which is kept between runs. Only its `Turn` lives in memory.
"""
