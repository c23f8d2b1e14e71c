"""Readers of the streams of agent servers: LangGraph, ADK and the Vercel AI SDK."""
