create index runs_of_flow on runs (flow, created, id);
create index runs_in_state on runs (state, created, id, flow) where state <> 'SUCCEEDED';
