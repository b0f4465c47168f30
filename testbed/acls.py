"""A broker that enforces ACLs."""

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from testbed.deployment import wait_until
from testbed.kafka import KafkaBroker

USERS = ["fraudgate", "init", "screen", "serve", "collect", "recalibrate", "console"]
PASSWORD = "acl-s3cret"


class AuthorizingBroker(KafkaBroker):
    """Clients of `address` may do anything. One that uses `login` may do only what was granted.

    Kafka's own limits on session timeouts, and its creation of topics on demand, are in force.
    """

    def __init__(self, folder):
        users = " ".join(f'user_{name}="{PASSWORD}"' for name in USERS)
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
            ),
            "group.min.session.timeout.ms": None,
            "auto.create.topics.enable": None,
        }
        super().__init__(folder, properties, {"SASL": "SASL_PLAINTEXT"})

    def login(self, user="fraudgate"):
        """The `[kafka]` keys for one of `USERS`."""
        return {
            "brokers": f"{self.host}:{self.ports['SASL']}",
            "sasl_mechanism": "PLAIN",
            "username": user,
            "password": PASSWORD,
        }

    def grant(self, rights, user="fraudgate"):
        """Each right is like ("Read", "topic", NAME) or ("Describe", "group", NAME)."""
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        rules = [
            (
                ResourceType[kind.upper()],
                name,
                ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[operation.replace("Configs", "_Configs").upper()],
                AclPermissionType.ALLOW,
            )
            for operation, kind, name in rights
        ]
        for creation in admin.create_acls([AclBinding(*rule) for rule in rules]).values():
            creation.result(30)
        # The broker hears of a rule a moment after the controller has confirmed it.
        wait_until(lambda: all(admin.describe_acls(AclBindingFilter(*r)).result(30) for r in rules))
