create table pointers (
    id {text} primary key, run {text} not null, queue {text} not null, step {text} not null,
    flow {text} not null, need {text} not null, rank {real} not null, published {real} not null, taken {real} not null
);
create index pointers_run on pointers (run);
create index pointers_queue on pointers (queue, rank);
create table remote_claims (run {text} not null, worker {text} not null, primary key (run, worker)) {clustered};
