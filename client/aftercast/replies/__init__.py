"""The types of replies, by area. Generated from the service's schemas by `make client`. Do not edit."""
