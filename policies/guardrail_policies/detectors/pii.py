"""The kinds of personal data that a rule can name."""

from guardrail_policies.detectors.card_numbers import cards
from guardrail_policies.detectors.email_addresses import emails
from guardrail_policies.detectors.folding import Finder
from guardrail_policies.detectors.iban_numbers import ibans
from guardrail_policies.detectors.phone_numbers import phones

FINDERS: dict[str, Finder] = {"email": emails, "phone": phones, "card": cards, "iban": ibans}
