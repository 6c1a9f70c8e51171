"""Prefect flows over the stages. Nothing else imports Prefect."""
