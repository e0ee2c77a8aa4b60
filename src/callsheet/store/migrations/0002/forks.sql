-- A run that was forked, or is a fork. Once it is deleted, record holds what still counts for the others.
create table families (run {text} primary key, family {text} not null, record {blob}) {clustered};
create index families_family on families (family);
create table forked (run {text} primary key, parent {text});
insert into forked select run, facts{as_json} ->> 'forked_from' from tasks
    where path = '' and facts{as_json} ->> 'forked_from' is not null;
create index forked_parent on forked (parent);
insert into families (run, family)
    with recursive descent (run, family) as (
        select parent, parent from forked where parent not in (select run from forked)
        union select forked.run, descent.family from forked join descent on forked.parent = descent.run
    )
    select run, family from descent where run in (select id from runs);
drop table forked;
-- Results that a fork, or a task with the same key, has taken for its own. Two paths are too long to index.
create table loans (
    run {text} not null, task {text} not null, round {int} not null,
    borrower {text} not null, borrowing_task {text} not null, hash {text} not null, primary key (run, task, hash)
) {clustered};
drop index business_keys_run;
create index business_keys_run on business_keys (run, task);
-- The keyed effects that this key's effect has undone.
alter table business_keys add column undid {text};
