create table flows (
    hash {text} primary key, name {text} not null, spec {blob} not null, created {real} not null
);
create table runs (
    id {text} primary key, flow {text} not null, flow_hash {text} not null,
    trace_id {text} not null, span_id {text} not null, parent_span_id {text},
    priority {int} not null, input {text} not null, created {real} not null, updated {real} not null,
    state {text} not null, output {text}, parked {text}, owner {text}, wake_at {real},
    seq {int} not null, version {int} not null
);
create index runs_created on runs (created, id);
create index runs_trace on runs (trace_id);
create index runs_owner on runs (owner) where owner is not null;
create index runs_due on runs (wake_at) where wake_at is not null;
create table tasks (
    run {text} not null, path {text} not null, state {text} not null, reason {text},
    facts {text} not null, slot {text}, holder {text}, primary key (run, path)
);
create index tasks_open on tasks (run, state) where state in ('READY', 'RUNNING', 'BLOCKED');
create index tasks_blocked on tasks (reason) where reason is not null;
create index tasks_slots on tasks (slot) where slot is not null;
create table events (
    run {text} not null, seq {int} not null, time {real} not null, entries {blob} not null,
    primary key (run, seq)
);
create table payloads (
    run {text} not null, hash {text} not null, body {blob} not null, primary key (run, hash)
);
create table receipts (run {text} not null, id {text} not null, primary key (run, id)) {clustered};
create table business_keys (
    key {text} primary key, run {text} not null, task {text} not null, round {int} not null,
    undos {int} not null, generation {int} not null, standing {text}, output {blob}
);
create index business_keys_run on business_keys (run);
create table gates (
    name {text} primary key, state {text} not null, facts {text} not null
);
create table workers (
    id {text} primary key, host {text} not null, pid {int} not null, address {text},
    flows {text} not null, started {real} not null, seen {real} not null, gone {int} not null
);
