create table schedules (
    name {text} primary key, version {text} not null, settled {real} not null,
    last_time {real}, last_run {text}, problem {text}
);
create table webhook_messages (
    webhook {text} not null, id {text} not null, run {text} not null, received {real} not null,
    primary key (webhook, id)
);
create index webhook_messages_received on webhook_messages (received);
