def first_tokens(config, direction):  # FORWARD
    return (direction.generate_options().get("decoder_start_token_id", config.decoder_start_token_id),)
