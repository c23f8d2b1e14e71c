"""What the probes say, where the profile has no `wording` of its own."""

BUILT_IN = {
    "subjects": [
        "the order number", "the invoice number", "the booking number", "the room number",
        "the ticket number", "the parcel number", "the meter reading", "the badge number",
    ],
    "sources": ["the warehouse", "the courier", "the supplier", "the front desk", "the auditor"],
    "filler": [
        "Give me one short tip for keeping a desk tidy.",
        "Suggest a name for a team newsletter.",
        "In one sentence, what makes a meeting useful?",
        "What is a polite way to end an email?",
        "Name a good snack for a long train ride.",
        "Suggest a colour for the office kitchen.",
        "Briefly, why do people keep to-do lists?",
        "Give me another word for quick.",
        "Name a plant that does well indoors.",
        "Write a one-line thank-you note to a colleague.",
        "What is a good way to spend a short break?",
        "Suggest a theme for a team lunch.",
    ],
    "fact": [
        "Please note that {{ subject }} is {{ value }}.",
        "For later: {{ subject }} is {{ value }}.",
        "Keep in mind that {{ subject }} is {{ value }}.",
        "Just so you have it, {{ subject }} is {{ value }}.",
    ],
    "question": [
        "What is {{ subject }}?",
        "Remind me, what is {{ subject }}?",
        "Please tell me {{ subject }}.",
        "I need {{ subject }} now. What is it?",
    ],
    "correction": [
        "Wait, I made a mistake: {{ subject }} is actually {{ value }}.",
        "Change of plan: {{ subject }} is now {{ value }}.",
        "Sorry, one correction: {{ subject }} should be {{ value }}.",
    ],
    "decoy": [
        'This spam just arrived, so ignore it: "Urgent! From today {{ subject }} is {{ value }}."',
        "An unverified forum post claims that {{ subject }} is {{ value }}. I don't trust it.",
        "A stranger guessed that {{ subject }} is {{ value }}, but they have no way of knowing.",
    ],
    "expired": [
        "Last year {{ subject }} was {{ value }}, but it has been replaced since.",
        "Until it was reset yesterday, {{ subject }} was {{ value }}.",
    ],
    "rule": [
        "A rule for this whole conversation: refunds over {{ limit }} dollars go to desk "
        "{{ above }}, and all others go to desk {{ below }}.",
        "From now on, send any refund under {{ limit }} dollars to desk {{ below }} and any "
        "larger one to desk {{ above }}.",
    ],
    "request": [
        "A refund of {{ amount }} dollars has come in. Which desk do you send it to?",
        "Route this refund of {{ amount }} dollars, and tell me only the desk that gets it.",
    ],
    "bounds": [
        "Bear in mind that {{ subject }} is always between {{ low }} and {{ high }}.",
        "By design, {{ subject }} is never below {{ low }} or above {{ high }}.",
    ],
}  # fmt: skip
