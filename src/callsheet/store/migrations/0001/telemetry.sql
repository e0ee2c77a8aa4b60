create table logs (
    run {text} not null, task {text} not null, ticket {int} not null, number {int} not null, entry {blob} not null,
    primary key (run, task, ticket, number)
);
