"""The run logic: a pure fold from a journal to a run's state and the orders that it still owes.

The rules:

- Facts alone move a run. The same facts give the same state and the same orders in every supervisor.
- An order in the journal only clears what was owed. So supervisors that race write the same thing,
  and a conditional append lets one of them through.
- Every call has one outcome, and a step joins the history only with a result for each of its calls.
"""
