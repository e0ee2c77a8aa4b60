create table people (
    name {text} primary key, roles {text} not null, addresses {text} not null, created {real} not null
);
create table memberships (
    group_name {text} not null, person {text} not null, primary key (group_name, person)
) {clustered};
create index memberships_person on memberships (person);
create table credentials (
    id {text} primary key, person {text} not null, kind {text} not null, label {text} not null,
    parent {text}, created {real} not null, expires {real}, hash {text} not null unique
);
create table server_secrets (name {text} primary key, value {text} not null);
