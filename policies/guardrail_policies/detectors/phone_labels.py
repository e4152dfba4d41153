"""The words before a number that say it is a phone's."""

import regex

from guardrail_policies.detectors.word_edges import UNSPACED

_LABELS = (
    r"(?:tele|cell|smart)?phone(?:_?(?:number|num|no))?|tel|ph|mob|mobile|landline|hotline|helpline"
    r"|fax|whatsapp|sms|(?:contact|cell|home|work|office|callback|my|his|her) (?:number|no)"
    r"|t[eé]l[eé](?:f|ph)o+n\w{0,8}|tél|tlf|tfno|celular|cellulare|m[oó]vil|telem[oó]vel|portable"
    r"|handy(?:nummer)?|mobil(?:nummer)?|rufnummer|mobiel|puhelin\w{0,8}|kom[oó]rka|điện thoại|sđt"
    r"|телефон\w{0,3}|тел|моб|мобильный|τηλέφωνο|τηλ|\w{0,2}هاتف\w?|\w{0,2}جوال\w?|تلفن|טלפון"
    r"|फ़?ोन|मोबाइल|ফোন|মোবাইল"
)
_UNSPACED_LABELS = r"电话|電話|手机|手機|携帯|联系方式|連絡先|전화|휴대폰|핸드폰|연락처|โทร|เบอร์"
_LINK = r"\p{L}{1,3}|numbers?|n[uú]m[eé]ro|nummer|lautet|номер|नंबर|رقم"
_PUNCTUATION = r"""[\s:：=#."'*_()\[\]>|,-]"""  # noqa: RUF001
_INVITATIONS = (
    r"call|text|ring|dial|reach|reached|contact|cell|appelez|appelle|joindre|ll[aá]ma\w{0,4}|ligue"
    r"|chiama\w{0,4}|ruf|rufen|erreichbar|erreichen|\w{0,2}звони\w{0,2}"
)
_PREPOSITIONS = r"at|on|me|us|to|au|al|para|unter|по"
# Each is matched backwards from the number.
_LABEL_BEFORE = regex.compile(
    rf"(?ri)(?:(?:(?<!\p{{Latin}}|\p{{Cyrillic}})|(?-i:(?=[A-Z])))(?:{_LABELS})"
    rf"(?:{_PUNCTUATION}{{1,4}}(?:{_LINK})){{0,3}}"
    rf"|(?:{_UNSPACED_LABELS})[{UNSPACED} ]{{0,8}}){_PUNCTUATION}{{0,8}}"
)
_INVITATION_BEFORE = regex.compile(
    rf"(?ri)\b(?:{_INVITATIONS})"
    rf"(?:(?:[ -]\p{{L}}{{1,12}}){{0,3}}[ -](?:{_PREPOSITIONS}))?[:\s]{{1,3}}"
)


def follows_label(text: str, start: int) -> bool:
    """Whether a label such as "Phone number: " or "mi teléfono es " ends at `start`."""
    return _LABEL_BEFORE.match(text, 0, start) is not None


def follows_invitation(text: str, start: int) -> bool:
    """Whether words such as "call me on " end at `start`.

    These words have other senses, so they prove less than a label.
    """
    return _INVITATION_BEFORE.match(text, 0, start) is not None
