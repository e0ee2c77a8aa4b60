-- What is left of a deleted run. Its id stays taken, and swept is 0 until all its rows have gone.
create table deleted_runs (
    id {text} primary key, swept {int} not null, lent_until {real} not null
) {clustered};
create index deleted_runs_unswept on deleted_runs (id) where swept = 0;
