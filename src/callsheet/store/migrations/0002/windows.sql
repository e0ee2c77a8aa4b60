-- Each list reads its window off an index. A step that simply succeeds enters none of these.
-- Of an open approval: when it was put, when it expires, and whose turn it is. See store/approvals.py.
alter table tasks add column asked {real};
alter table tasks add column expires {real};
alter table tasks add column turn {text};
create index tasks_inbox on tasks (reason, asked, run, path, expires, turn) where reason = 'approval';
drop index tasks_blocked;
create index tasks_blocked on tasks (reason, run, length(path), path) where reason is not null;
-- The seqs of the commits that first and last wrote the row, between which lie all of the task's events.
alter table tasks add column first_seq {int};
alter table tasks add column last_seq {int};
-- Of a task in an item or round: that it has an error, and what it has used, as reals whose sums cannot overflow.
-- See store/items.py.
alter table tasks add column erred {int};
alter table tasks add column model_calls {real};
alter table tasks add column input_tokens {real};
alter table tasks add column output_tokens {real};
alter table tasks add column cost {real};
create index tasks_spending on tasks (run, path, model_calls, input_tokens, output_tokens, cost)
    where model_calls is not null;
-- Of such a task: that it is a write which may stand. See store/items.py.
alter table tasks add column wrote {int};
create index tasks_writing on tasks (run, length(path), path) where wrote is not null;
-- The items and rounds that are not simply at work or done, by their map or loop. An entry holds its path twice,
-- so long ones would not fit. For `not in`, SQLite would build a table at each write.
create index tasks_halted on tasks (run, rtrim(path, '0123456789]'), state, length(path), path, erred)
    where (state <> 'READY' and state <> 'RUNNING' and state <> 'SUCCEEDED' or dormant is not null or erred is not null)
    and path like '%]' and length(path) < 200;
-- A bit for each state that the row's events may lead to, the three common ones lowest. See store/feed.py.
alter table events add column states {int} default 7;
create index events_halting on events (run, seq, states) where states > 7;
-- In a long commit, bits for the items that they are in.
alter table events add column items {int};
drop index audit_run;
create index audit_run on audit (run, time, seq);
create index audit_task on audit (run, task);
create index audit_flow on audit (flow, time, run, seq);
create index audit_actor on audit (actor, time, run, seq) where actor is not null;
drop index notices_due;
create index notices_due on notices (flow, channel, due, created) where due is not null;
drop index notices_run;
create index notices_run on notices (run, created desc, id);
create index notices_task on notices (run, task, created);
create index notices_created on notices (created desc, id);
create index notices_state on notices (state, created desc, id);
