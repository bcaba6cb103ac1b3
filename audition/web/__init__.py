"""The gateway: routes for developers, voters and OpenAI clients, and three pages."""
