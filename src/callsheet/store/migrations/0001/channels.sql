alter table notices add column state {text} not null default 'pending';
create table notice_lanes (
    name {text} primary key, sent {text} not null, paused_until {real} not null
);
