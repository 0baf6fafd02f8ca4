"""What every PyTorch trainer shares: state without pickle, seeding by position, and agreement between ranks."""
