-- The condition always holds. Only listing repeats it, which keeps the search for due runs off this index.
create index runs_of_flow on runs (flow, created, id) where trace_id <> '';
create index runs_in_state on runs (state, created, id, flow) where state <> 'SUCCEEDED';
