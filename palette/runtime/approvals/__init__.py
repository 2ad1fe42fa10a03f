"""All the rules of approval.

1. A guard's `Ask` gives a request, a `Pending` (`pending`). Its `token` binds it to one call, to
   the questions that were asked, and to a tenant.
2. Passed back as `approved=`, the request is an approval. `validity` decides whether it holds for
   a call.
3. An answer counts once, whether it approves or refuses. `spending` remembers that, in memory and
   in the host's store. Without a store, it honours only the requests that it has issued itself.
4. The `ledger` tracks the calls of a turn from request to result, across processes. Sessions and
   adapters only tell it the answers, and ask it to run each call.
5. A handler passes its sub-agents' requests up by raising `Pause` (`pauses`). The ledger issues
   requests of its own for them, and calls the handler again with the answers.

`stored` reads the forms that earlier releases stored.
"""
