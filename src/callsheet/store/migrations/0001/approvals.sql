create table audit (
    id {text} primary key, run {text} not null, seq {int} not null, time {real} not null, flow {text} not null,
    task {text} not null, round {int} not null, level {int} not null, action {text} not null, actor {text},
    channel {text}, target {text}, side {text},
    comment {text}, shown {text} not null, fingerprint {text} not null, edited {text}
);
create index audit_time on audit (time, run, seq);
create index audit_run on audit (run, seq);
create table notices (
    id {text} primary key, run {text} not null, flow {text} not null, task {text} not null, round {int} not null,
    kind {text} not null, channel {text} not null, person {text}, created {real} not null,
    due {real}, attempts {int} not null, error {text}
);
create index notices_due on notices (due) where due is not null;
create index notices_run on notices (run);
